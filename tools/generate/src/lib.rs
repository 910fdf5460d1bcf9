//! Text generation with language models that pdc has compiled.
