"""What is on disk: the files of a project and of its packages."""
