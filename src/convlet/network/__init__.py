"""What users hold and call: a trained network, and the functions that make, load and describe one."""

from convlet.network.inspection import analyze_network, profile_network
from convlet.network.opening import load, pretrained
from convlet.network.trained import Network
from convlet.network.training import train_network

__all__ = ["Network", "analyze_network", "load", "pretrained", "profile_network", "train_network"]
