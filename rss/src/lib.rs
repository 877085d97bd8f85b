//! Receive-side scaling and the table from client address to worker.
