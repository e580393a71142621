//! The planner, by example.
