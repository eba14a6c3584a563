def set_neuron_cores(trace, start_nc=-1, nc_count=-1):
    pass
