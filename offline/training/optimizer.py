"""The optimizer of every training step."""

import torch


class Adam(torch.optim.Adam):
    """Adam that uses only its parameters' device."""

    def _accelerator_graph_capture_health_check(self) -> None:
        """torch's implementation initializes any visible GPU at each step, so a broken GPU would fail CPU training too.

        It only guards the capture of CUDA graphs, which training never does.
        """
