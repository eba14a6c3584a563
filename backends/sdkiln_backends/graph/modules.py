from ..protocol.model import Network
from ..weights.modules import empty_module as empty_module


def weight_name(network: Network, parameter: str) -> str:
    return network.spec.weight_name(parameter)
