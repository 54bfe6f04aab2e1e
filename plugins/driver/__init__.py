"""From a program to something callable: the pipeline, the build cache and the workers."""
