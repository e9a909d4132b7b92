"""What the one-device trainer holds while it samples, and while it learns."""

from dataclasses import replace

from divsearch.engines.local.scheduling import first_room
from divsearch.models.footprint import FULL
from divsearch.models.memory import FEWEST_TOKENS, GIB, Memory, rounded_bytes
from divsearch.training.local.learner import ENOUGH_FOR_A_CPU
from divsearch.training.memory.workload import Phase, Usage, Workload

LIBRARIES_ON_A_GPU, LIBRARIES_ON_A_CPU = GIB, GIB // 2


def local_usage(work: Workload, limit: int) -> Usage:
    """As the learner does, it halves a micro-batch that would go beyond `limit` bytes."""
    model, train = work.footprint, work.train
    weights = FULL * model.weights * (1 + work.has_reference)
    if train.lora_rank:
        weights = model.value_bytes * model.weights + FULL * work.trained
    weights += 2 * FULL * work.trained * work.searches_a_blend  # The two ends of the blend.
    memory = Memory.beside(
        weights + work.scorer_bytes, work.trained, model, work.device, work.total
    )
    recorded = _recorded_bytes(work, memory)
    held = Phase(
        weights=weights + rounded_bytes(model, work.trained),
        optimiser=2 * FULL * work.trained,
        cache=0,
        activations=recorded,
        other=work.scorer_bytes + (LIBRARIES_ON_A_GPU if work.is_on_gpu else LIBRARIES_ON_A_CPU),
    )
    sampling, replies = _sampling(work, memory, held)
    fitting = memory.learning_tokens(checkpointing=train.gradient_checkpointing)
    budget = train.micro_batch_tokens or fitting
    while True:
        learning, tokens = _learning(work, held, budget, is_recorded=recorded > 0)
        is_fixed = train.micro_batch_tokens or budget <= FEWEST_TOKENS or not work.is_on_gpu
        if is_fixed or learning.total <= limit:
            return Usage(sampling, learning, replies, tokens)
        budget //= 2


def _cut(work: Workload, budget: int, groups: int, reply_extra: int = 0) -> tuple[int, int]:
    """The copies of a prompt, and the replies, that `budget` tokens take of so many groups."""
    size = work.train.group_size
    per_group = work.prompt_tokens * work.shares_prompt
    per_reply = work.row_tokens - per_group + reply_extra
    whole = min(groups, budget // (per_group + size * per_reply))
    replies = whole * size or max(1, (budget - per_group) // per_reply)
    return max(1, whole) if work.shares_prompt else replies, replies


def _recorded_bytes(work: Workload, memory: Memory) -> int:
    """On a CPU, the sampler keeps its products for the update if they fit."""
    train = work.train
    is_plain_cpu = work.device.type == "cpu" and work.footprint.value_bytes == FULL
    can_record = is_plain_cpu and work.shares_prompt and not work.footprint.tower
    tokens = train.batch_size * (work.prompt_tokens + train.group_size * work.reply_tokens)
    needed = tokens * FULL * work.footprint.products
    is_kept = can_record and not (train.gradient_checkpointing or work.searches_a_blend)
    return needed if is_kept and needed <= memory.working_bytes // 2 else 0


def _sampling(work: Workload, memory: Memory, held: Phase) -> tuple[Phase, int]:
    model = work.footprint
    budget = work.batch_tokens or memory.sampling_tokens()
    turn = work.turn_tokens or work.reply_tokens
    begun = replace(work, reply_tokens=first_room(turn) if work.shares_prompt else turn)
    prompts, replies = _cut(begun, budget, work.train.batch_size, memory.reply_tokens())
    read = prompts * work.prompt_tokens
    # An episode's cache is copied when its turn ends. Past the budget, replies are paused.
    grown = (read + replies * work.reply_tokens) * (2 if work.turn_tokens else 1)
    sampling = replace(
        held,
        cache=min(grown, max(budget, work.row_tokens)) * model.cache_bytes,
        activations=held.activations + max(read * model.reading_bytes, replies * model.reply_bytes),
    )
    return sampling, replies


def _learning(work: Workload, held: Phase, budget: int, *, is_recorded: bool) -> tuple[Phase, int]:
    model, train = work.footprint, work.train
    groups = train.batch_size // train.updates
    is_played = is_recorded and train.updates == 1
    if work.device.type == "cpu" and not (train.micro_batch_tokens or is_played):
        shown = work.prompt_tokens * (1 if work.shares_prompt else train.group_size)
        budget = min(budget, max(ENOUGH_FOR_A_CPU, shown + train.group_size * work.reply_tokens))
    prompts, replies = _cut(work, budget, groups)
    read, written = prompts * work.prompt_tokens, replies * work.reply_tokens
    gathered = 0
    if work.shares_prompt and work.device.type != "cpu":  # Each reply's keys and values.
        each = model.value_bytes * 2 * model.text.keys
        gathered = replies * work.row_tokens * each // (read + written)
    checkpointing = train.gradient_checkpointing or is_played
    kept = (read + written) * model.text.learning_bytes(checkpointing=checkpointing, more=gathered)
    kept += read * model.image_bytes(checkpointing=checkpointing, frozen=train.freeze_vision)
    kept += model.logits_bytes(written, work.device.type, entropy=train.rewards_entropy)
    # A tensor's new gradient is whole before it is added to the old.
    gradients = FULL * (work.trained + (0 if train.lora_rank else model.largest_tensor))
    if replies == groups * train.group_size:  # In one pass, gradients come as activations go.
        kept, gradients = (kept, 0) if kept > gradients else (0, gradients)
    learning = replace(
        held, optimiser=held.optimiser + gradients, activations=held.activations + kept
    )
    return learning, read + written
