from divsearch.authoring.checks import embedders, engines, estimators, samplers, searches, tasks

CONTRACTS = {
    module.CONTRACT.kind.kind: module.CONTRACT
    for module in (tasks, samplers, estimators, searches, embedders, engines)
}
