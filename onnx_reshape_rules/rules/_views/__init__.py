"""Rules on the ops that change a tensor's shape and keep its order."""
