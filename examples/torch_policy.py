"""Evolve a torch module, and export the champion for use without coevo."""

import torch

import coevo


def network(inputs, outputs, width=16):
    layers = torch.nn.Linear(inputs, width), torch.nn.ReLU(), torch.nn.Linear(width, outputs)
    return torch.nn.Sequential(*layers, torch.nn.Tanh())


if __name__ == "__main__":
    policy = {"type": "torch", "module": network, "args": {"width": 8}, "device": "cpu"}
    settings = {"policy": policy, "learner.generations": 10, "trials": 1}
    champion = coevo.train("poi-capture", settings, only="dynamic").champion()
    champion.export("drone_0", "drone.pt2")
    print(torch.export.load("drone.pt2").module()(torch.rand(1, 8)))
