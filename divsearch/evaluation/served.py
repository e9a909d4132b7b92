"""Whether a server's model is the one that the user named, with the weights that it has now."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from divsearch.core.console import warn
from divsearch.core.engine import Engine, Model
from divsearch.core.errors import DivsearchError, UsageError
from divsearch.evaluation.subjects import Subject
from divsearch.store.model_pins import is_named_after, model_fingerprint, weight_files


def served_model(engine: Engine, subject: Subject) -> tuple[Model, Subject]:
    """The server's model, and whose its results are."""
    if subject.run is None or subject.config is None:
        name = engine.pick_model([str(subject.model)])
        if model_fingerprint(name) and Path(name).is_dir():
            _is_known_fresh(engine, name, name)
        return Model(name), subject
    roots: dict[str, str | None] = {}
    with suppress(DivsearchError):  # With engine.model, a server need not list its models.
        roots = dict(engine.served_models())
    own, with_step = (
        model_fingerprint(subject.model),
        f"{subject.run.path.resolve().name}@{subject.step}",
    )

    def is_the_run(name: str) -> bool:
        """By its weights, if the server gives a folder that is here. Otherwise by its name."""
        places = [place for place in (roots.get(name), name) if place]
        if seen := next(filter(None, map(model_fingerprint, places)), None):
            return seen == own
        return any(is_named_after(p, run) for p in places for run in (subject.label, with_step))

    name = engine.pick_model(list(filter(is_the_run, roots)))
    cause = f"is not seen to be the run {subject.label}"
    if is_the_run(name):
        folder = next(filter(model_fingerprint, (roots.get(name), name)), None)
        if is_named_after(name, with_step) and not folder:
            return Model(name), subject
        is_fresh = _is_known_fresh(engine, name, folder or str(subject.model))
        # A name alone may stand for a copy that was made before the run went on.
        is_rewritten = subject.config.had_a_model and subject.model == str(
            subject.run.model.resolve()
        )
        if not is_rewritten or (is_fresh and folder) or is_named_after(name, with_step):
            return Model(name), subject
        cause = f"may hold the weights that {subject.label} had before its last training"
    warn(
        f"the server's model '{name}' {cause}, so the result goes under its own name. To have it "
        f"count as the run's, serve {subject.model} with the name {with_step}."
    )
    return Model(name), replace(subject, label=Path(name).name, stand_in=name)


def _is_known_fresh(engine: Engine, name: str, folder: str) -> bool:
    """A server that says it loaded the model before these weights were written is refused."""
    written = max((file.stat().st_mtime for file in weight_files(Path(folder))), default=0)
    if (loaded := engine.loaded_at(name)) is not None and loaded < int(written):
        raise UsageError(
            f"The server loaded '{name}' before the weights in {folder} were written, so it holds "
            "older ones.",
            "Restart the server.",
        )
    return loaded is not None
