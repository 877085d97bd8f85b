//! The bit stream, netcode connections, acknowledgements and messages.
