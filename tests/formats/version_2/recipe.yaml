model:
xe:
scst:
