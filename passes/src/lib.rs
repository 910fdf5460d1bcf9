//! The graph-to-graph passes and the memory planner of pdc.
