import torch

from ..timing import Work


def captured(work: Work) -> Work:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    with torch.cuda.graph(graph, stream=stream):
        work()

    def replay(holds_the_inputs: Work = work) -> None:
        graph.replay()

    return replay
