"""The backend in which veRL's workers learn and its rollout servers sample."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from omegaconf import OmegaConf
from verl.checkpoint_engine import CheckpointEngineManager
from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.rollout.llm_server import LLMServerManager

from divsearch.core.engine import Engine
from divsearch.core.errors import DivsearchError, UsageError, as_fault
from divsearch.core.estimator import Step
from divsearch.core.rollout import Rollout
from divsearch.core.seeds import derive_seed
from divsearch.models.checkpoint import TrainedWeights, own_name
from divsearch.models.saving import save_model
from divsearch.models.source import ModelSource
from divsearch.models.token_groups import TokenGroup
from divsearch.registry.settings import Tree, merge
from divsearch.store.snapshots import WEIGHTS
from divsearch.training.adam import kl_between, rounding_noise
from divsearch.training.checkpoints import unloadable
from divsearch.training.format_warmup import SupervisedUpdate
from divsearch.training.metrics import Metrics, check_finite, learning_metrics, mean
from divsearch.training.pacing import Pace, Update
from divsearch.training.plan import Plan
from divsearch.training.verl.batches import VerlRows
from divsearch.training.verl.engine import ServerEngine, server_died
from divsearch.training.verl.processes import root_cause
from divsearch.training.verl.worker import VerlWorker

UNUSED_TOWER = ("visual",)
"""veRL loads Qwen3.5's, which sees no image in our runs."""


def model_settings(plan: Plan) -> Tree:
    """Loads the model once, so that it downloads once and a broken one is refused by name."""
    config = plan.source.load(torch.bfloat16).config.to_dict()
    # veRL learns in training mode, where dropout would make the sampler and the trainer disagree.
    dropouts = [key for key in config if "dropout" in key or key.endswith("pdrop")]
    return {
        "path": plan.source.locate(),
        "override_config": {key: 0.0 for key in dropouts if isinstance(config[key], float)},
    }


def check_names(source: ModelSource, trained: Iterable[str]) -> None:
    """Or the run would fail when it is exported, after its last step."""
    model = source.skeleton()
    known = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    for name in trained:
        if re.sub(r"\.lora_.*", ".weight", own_name(name, model)) not in known:
            raise UsageError(
                f"veRL would train {name}, which divsearch cannot find in '{source.name}'.",
                "Train this model with --backend local.",
            )


class VerlBackend:
    """The servers and the workers share their devices, so one sleeps while the other works."""

    def __init__(self, plan: Plan, settings: Tree, pool: RayResourcePool) -> None:
        self._plan = plan
        self._settings = merge(settings, {"actor_rollout_ref": {"model": model_settings(plan)}})
        config = OmegaConf.create(self._settings)
        OmegaConf.set_struct(config, True)
        self._config = config.actor_rollout_ref

        # With LoRA, the reference model is the actor without its adapters.
        has_reference = plan.train.kl and not plan.train.lora_rank
        role = "actor_rollout_ref" if has_reference else "actor_rollout"
        self._workers = RayWorkerGroup(
            pool,
            RayClassWithInitArgs(ray.remote(VerlWorker), config=self._config, role=role),
            device_name=config.trainer.device,
        )
        if Path(self._config.model.path).exists():
            self.check_shared(Path(self._config.model.path))
        vision = plan.source.chat.vision
        frozen = vision.tower * plan.train.freeze_vision if vision else UNUSED_TOWER
        trained = self._workers.start(derive_seed(plan.record.seed, "lora"), frozen)[0]
        check_names(plan.source, trained)

        self._servers = LLMServerManager.create(
            config=config, worker_group=self._workers, rollout_resource_pool=pool
        )
        self._handover = CheckpointEngineManager(
            config=omega_conf_to_dataclass(self._config.rollout.checkpoint_engine),
            actor_wg=self._workers,
            replicas=self._servers.get_replicas(),
        )
        self._engine = ServerEngine(
            self._servers.get_client(), plan.source, self._config.rollout.max_model_len
        )
        self._handover.sleep_replicas()
        self._serving, self._steps_taken = False, 0
        self.updates_begun = 0

    def check_shared(self, path: Path) -> None:
        if not all(self._workers.sees(str(path))):
            raise UsageError(
                f"{path} is not on every node.",
                "Keep the model and the run on a file system that the nodes share.",
            )

    @property
    def engine(self) -> Engine:
        if not self._serving:
            self._handover.update_weights(self._steps_taken)
            self._serving = True
        return self._engine

    @property
    def validation_engine(self) -> Engine:
        return self.engine

    def searching(self) -> AbstractContextManager[None]:
        return nullcontext()

    def learn(self, updates: Sequence[Update], step: Step, pace: Pace) -> Metrics:
        self._stop_serving()
        options, balance = self._plan.train, self._settings["trainer"]["balance_batch"]
        vision = self._plan.source.chat.vision
        ranks = self._workers.world_size
        batches = [VerlRows(update, ranks, balance=balance, vision=vision) for update in updates]
        entropies = [entropy for rows in batches for entropy in self._assess(rows)]
        self._workers.set_entropy_bonus(pace.entropy_bonus)
        measured = []
        for update, rows in zip(updates, batches, strict=True):
            settle = self._settling(pace.probe(update), pace, rounding_noise(rows.gaps()))
            # A fixed rate follows veRL's own schedule, which `verl.*` may have changed.
            lr = self._workers.seek_schedule(step.index)[0] if options.lr else pace.lr
            self._workers.set_rate(lr)
            updated = self._update(rows, entropy=pace.entropy_bonus > 0)
            measured.append(updated | {"lr": lr} | settle())
        self._steps_taken = step.index + 1
        return {"entropy": mean(entropies)} | learning_metrics(pace, measured, options)

    def _settling(self, probe: Update, pace: Pace, noise: float) -> Callable[[], dict[str, float]]:
        """Measures the probe before an update. What it returns sizes the update, once made."""
        if not probe:
            return dict
        vision, limit = (
            self._plan.source.chat.vision,
            self._config.rollout.log_prob_max_token_len_per_gpu,
        )
        rows = VerlRows(probe, self._workers.world_size, balance=False, vision=vision)

        @torch.no_grad()
        def log_probs() -> torch.Tensor:
            output = self._workers.compute_log_prob(self._batch(rows, limit, compute_loss=False))
            return torch.cat(rows.counted(rows.of_replies(output["log_probs"])))

        before_T = log_probs()
        extend = self._workers.extend_update
        return partial(pace.settle, lambda: kl_between(before_T, log_probs()), extend, noise)

    @contextmanager
    def fine_tuning(self) -> Iterator[SupervisedUpdate]:
        yield self._supervised_update
        self._workers.forget_moments()

    @torch.no_grad()
    def _supervised_update(self, groups: Sequence[TokenGroup], rate: float) -> float:
        """At a ratio of 1, the policy gradient with advantage 1 is the supervised one."""
        self._stop_serving()
        update = [
            [
                Rollout(text="", prompt=group.prompt, tokens=tuple(tokens), advantage=1.0)
                for tokens in group.replies
            ]
            for group in groups
        ]
        vision = self._plan.source.chat.vision
        rows = VerlRows(update, self._workers.world_size, balance=False, vision=vision)
        limit = self._config.rollout.log_prob_max_token_len_per_gpu
        output = self._workers.compute_log_prob(self._batch(rows, limit, compute_loss=False))
        log_probs = rows.of_replies(output["log_probs"])
        rows.set_old_log_probs(log_probs)
        rows.fields["ref_log_prob"] = log_probs  # So that a KL term has no gradient.
        self._workers.set_rate(rate)
        self._update(rows, entropy=False)
        return -float(np.mean(rows.reply_means(log_probs)))

    def save(self, folder: Path) -> None:
        with suppress(DivsearchError):  # The workers have the weights, whatever befell a server.
            self._stop_serving()
        self._workers.save_checkpoint(str(folder))
        self.save_weights(folder / WEIGHTS)  # Only veRL, on as many ranks, can read its shards.

    def save_weights(self, file: Path) -> None:
        self._stop_serving()
        self._workers.save_trained(str(file))

    def load(self, folder: Path) -> None:
        self._stop_serving()
        try:
            self._workers.load_tensors_only(str(folder))
        except ray.exceptions.RayTaskError as error:
            cause = root_cause(error)
            raise as_fault(cause) or unloadable(folder, cause) from error

    def export(self, folder: Path) -> None:
        """veRL's own exporter rounds to bfloat16, and leaves LoRA's adapters beside the base."""
        source, train, parts = self._plan.source, self._plan.train, folder / "trained.partial"
        parts.mkdir()
        self.save_weights(parts / WEIGHTS)
        trained = TrainedWeights(str(parts), train.lora_rank, train.lora_alpha)
        model = trained.over(source.load, torch.float32)
        shutil.rmtree(parts)
        save_model(model, source.chat, folder)

    def _stop_serving(self) -> None:
        if self._serving:
            self._serving = False
            try:
                self._handover.sleep_replicas()
            except ray.exceptions.RayError as error:
                raise server_died(error) from error

    def _batch(self, rows: VerlRows, token_limit: int, **settings: Any) -> Any:
        return rows.batch(
            temperature=self._plan.sampling.temperature,
            # veRL refuses a row that is longer than a micro-batch, where we let it go alone.
            max_token_len_per_gpu=max(token_limit, rows.longest),
            **settings,
        )

    @torch.no_grad()
    def _assess(self, rows: VerlRows) -> list[float]:
        """Adds what the loss needs of the step's first weights. Returns each reply's entropy."""
        options, limit = self._plan.train, self._config.rollout.log_prob_max_token_len_per_gpu
        batch = self._batch(rows, limit, compute_loss=False, calculate_entropy=True)
        output = self._workers.compute_log_prob(batch)
        rows.set_old_log_probs(rows.of_replies(output["log_probs"]))
        rows.correct_for_sampler(self._settings["algorithm"]["rollout_correction"])
        if options.kl:
            lora, limit = options.lora_rank > 0, self._config.ref.log_prob_max_token_len_per_gpu
            compute = self._workers.compute_log_prob if lora else self._workers.compute_ref_log_prob
            reference = compute(self._batch(rows, limit, compute_loss=False, no_lora_adapter=lora))
            rows.fields["ref_log_prob"] = rows.of_replies(reference["log_probs"])
        return rows.reply_means(rows.of_replies(output["entropy"]))

    def _update(self, rows: VerlRows, *, entropy: bool) -> dict[str, float]:
        batch = self._batch(
            rows,
            self._config.actor.ppo_max_token_len_per_gpu,
            calculate_entropy=entropy,
            global_batch_size=len(rows.rollouts),  # Padding must not count in the mean.
            mini_batch_size=len(rows),
            epochs=self._config.actor.ppo_epochs,
        )
        self.updates_begun += 1
        reported = tensordict_utils.get(self._workers.update_actor(batch), "metrics")

        def value(key: str) -> float:
            return float(np.mean(reported.get(key, 0.0)))

        check_finite(value("loss"), value("grad_norm"))
        return {
            "loss": value("loss"),
            "grad_norm": value("grad_norm"),
            "clipped": value("actor/pg_clipfrac") + value("actor/pg_clipfrac_lower"),
            "sampler_gap": rows.sampler_gap(),
            "kl": value("kl_loss"),
        }
