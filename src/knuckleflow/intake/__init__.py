"""Looking at a lab's files before a run: what a folder holds, and what is doubtful in a dataset."""
