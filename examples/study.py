"""Run a sweep from Python, read its tables, draw it, and step a trial manually."""

import coevo

if __name__ == "__main__":
    results = coevo.train(
        "poi-capture",
        {"trials": 3, "learner.generations": 60},
        sweep={"fitness.distance_threshold": [2, 5, 10]},
        only=["D", "dynamic"],
    )
    print(results.summary)
    results.plot_sweep().savefig("sweep.pdf")
    champion = coevo.load(results.path).champion(only="dynamic")
    print(champion, "scores", champion.evaluate(test_seed=1).mean(), "on new spawns")

    trial = coevo.start("poi-capture", only="dynamic")
    for _ in range(10):
        generation = trial.step()
    print("generation", generation.number, "held-out G", generation.G)
