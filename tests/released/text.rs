//! `.pdir` files, with their weights.

use crate::assert_runs;

#[test]
fn imported_graphs_give_what_they_gave() {
    assert_runs("tiles.pdir", "tiles.in.npz", "f32.out.npz");
    assert_runs("image.pdir", "image.in.npz", "image.out.npz");
}

#[test]
fn a_graph_of_kernels_with_winograd_weights_gives_what_it_gave() {
    assert_runs("lowered.pdir", "image.in.npz", "image.out.npz");
}
