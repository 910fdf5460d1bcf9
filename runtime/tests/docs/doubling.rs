// The model of the documentation's examples, as an expression: `y = x + x` for a vector of `i64`.
{
    #[path = "../runtime"]
    mod by_hand {
        pub mod builder;
        pub mod kernels;
    }

    let mut builder = by_hand::builder::Builder::new();
    let (x, n) = builder.vector_input("x");
    let y = builder.new_output("y", n);
    builder.launch(by_hand::kernels::add, &[y, x, x], n);
    builder.load()
}
