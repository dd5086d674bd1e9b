"""The programs that read a tokenizer's files, behind one interface and in child processes that can be killed."""
