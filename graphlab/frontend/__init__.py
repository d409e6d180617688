"""Arrays, symbols and the ways to turn Python code into a graph.

Each package imports only from those before it:

    base        the record of a call, its place in the source, each thread's mode, and graphs made of calls
    inspection  reads the user's code and objects
    dispatch    the state of arrays and symbols, and ``invoke``, which every operator goes through
    capture     recordings with their guards, and traces
    autograd    the backward pass over the tape
    arrays      what arrays of either flavour can do
    numpy       NumPy's face
    mxnet       MXNet's face
    functions   the user's functions as graphs: ``trace``, ``hybridize``, ``register_op``, ``Graph.replace``
"""
