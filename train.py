"""Train DrQ-v2: python train.py task=walker_walk"""

from drqv2.cli import train

if __name__ == "__main__":
    train()
