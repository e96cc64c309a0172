"""What a pipeline puts around ABCD: a watch on each column and on their relations, and a memory."""
