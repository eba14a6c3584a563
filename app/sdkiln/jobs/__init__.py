"""Jobs: their folders and journals, the queue, and the supervision of workers."""
