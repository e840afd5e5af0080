"""One pretext method a folder. Import them as `pcssl.projects.<name>`."""
