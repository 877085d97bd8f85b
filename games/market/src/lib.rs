//! A small game of gathering and trade.
