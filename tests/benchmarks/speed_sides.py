"""One side of one row of the speed benchmark.

Both sides train all weights in float32 with fused AdamW, with bfloat16 products on a GPU, one
update a batch and no KL term.
"""

import json
import os
import resource
import sys
import time
from pathlib import Path

import torch

from tests.benchmarks import speed_work
from tests.benchmarks.speed_work import Row, prompt_text, random_reward


def prompts_of(row, step):
    return [prompt_text(step * row.prompts + n, row.prompt_tokens) for n in range(row.prompts)]


def timed(steps, work):
    began, seconds = time.time(), []
    for step in range(steps):
        started = time.perf_counter()
        work(step)
        seconds.append(time.perf_counter() - started)
    return {"began": began, "seconds": seconds, "sampling": seconds[-1]}


def our_training(row, model, steps):
    import divsearch
    from divsearch.store.run_folder import RunFolder

    task = {"task.count": row.prompts * steps, "task.tokens": row.prompt_tokens}
    divsearch.preprocess("noise", options=task, plugins=[speed_work.__file__])
    options = {"train.batch_size": row.prompts, "train.kl": 0, "train.validate_every": 0}
    options |= {
        "sampling.max_tokens": row.reply_tokens,
        "engine.device": "cuda" if row.on_gpu else "cpu",
    }
    run = divsearch.train("grpo", model=model, backend="local", steps=steps, options=options)
    folder = RunFolder(Path(run["path"]))
    lines = folder.history()
    assert all(line["no_signal"] == 0 and line["truncated"] > 0.8 for line in lines)
    return {
        "began": (folder.path / "config.yaml").stat().st_mtime,
        "seconds": [line["seconds"] for line in lines],
    }


def our_sampling(row, model, steps):
    from divsearch.core.engine import Request
    from divsearch.core.messages import as_messages
    from divsearch.core.sampling import Sampling
    from divsearch.engines.local.engine import LocalEngine
    from divsearch.engines.local.sampler import Sampler
    from divsearch.models.policy import Policy
    from divsearch.models.source import ModelSource

    options, source = LocalEngine(device="cuda" if row.on_gpu else "cpu"), ModelSource.open(model)
    placement = options.placement()
    policy = Policy.of(source.load(placement.dtype), placement)
    engine = Sampler(policy, source.chat, options.batch_tokens)

    def sample(step):
        requests = [Request(as_messages(p), range(row.samples)) for p in prompts_of(row, step)]
        engine.generate(requests, Sampling(max_tokens=row.reply_tokens))

    return timed(steps, sample)


def generate(row, model, steps, cache):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    dtype, device = (torch.bfloat16, "cuda") if row.on_gpu else (torch.float32, "cpu")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype).to(device)
    config = transformers.GenerationConfig(
        do_sample=True,
        top_k=0,
        max_new_tokens=row.reply_tokens,
        cache_implementation="static" if cache == "static" else None,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )

    def sample(step):
        tokens = tokenizer([p for p in prompts_of(row, step) for _ in range(row.samples)]).input_ids
        if cache == "continuous":
            assert len(
                loaded.generate_batch(tokens, generation_config=config, progress_bar=False)
            ) == len(tokens)
        else:
            loaded.generate(torch.tensor(tokens, device=device), generation_config=config).tolist()

    return timed(steps, sample)


def trl(row, model, steps, cache, batch):
    import datasets
    import transformers
    from trl import GRPOConfig, GRPOTrainer

    marks = {"begins": [], "sampled": [], "ends": []}

    def mark(name):
        if row.on_gpu:
            torch.cuda.synchronize()
        marks[name].append(time.time())

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            mark("begins")

        def on_step_end(self, *_, **__):
            mark("ends")

    def reward(completions, **_):
        mark("sampled")
        return list(map(random_reward, completions))

    config = GRPOConfig(
        output_dir="trl",
        max_steps=steps,
        num_generations=row.samples,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=row.replies // batch,
        max_completion_length=row.reply_tokens,
        cache_implementation="static" if cache == "static" else None,
        use_transformers_continuous_batching=cache == "continuous",
        gradient_checkpointing=False,
        beta=0.0,
        learning_rate=1e-6,
        weight_decay=0.01,
        optim="adamw_torch_fused",
        bf16=row.on_gpu,
        use_cpu=not row.on_gpu,
        model_init_kwargs={"dtype": "float32"},
        report_to=[],
        save_strategy="no",
    )
    prompts = [prompt for step in range(steps) for prompt in prompts_of(row, step)]
    rows = datasets.Dataset.from_dict({"prompt": prompts})
    GRPOTrainer(model, reward, config, train_dataset=rows, callbacks=[Clock()]).train()
    begins = marks["begins"]
    seconds = [end - begin for begin, end in zip(begins, marks["ends"], strict=True)]
    return {"began": begins[0], "seconds": seconds, "sampling": marks["sampled"][-1] - begins[-1]}


def main(side, fields, model, folder, steps, settings):
    os.chdir(folder)
    os.environ |= {"DIVSEARCH_HOME": folder, "DIVSEARCH_CACHE": folder, "HF_HUB_OFFLINE": "1"}
    row = Row(**fields)
    sides = {
        "divsearch": our_training if row.trains else our_sampling,
        "trl": trl,
        "generate": generate,
    }
    measured = sides[side](row, model, steps, **settings)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    peak = torch.cuda.max_memory_allocated() if row.on_gpu else resident
    measured |= {"peak_gib": peak / 2**30, "threads": torch.get_num_threads()}
    Path("measured.json").write_text(json.dumps(measured))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
