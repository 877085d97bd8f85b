//! The library that a game's client links.
