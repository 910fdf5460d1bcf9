//! Macros that put a model in the executable.

/// Like `include_bytes!`, but aligned so that [`Model::from_static`](crate::Model::from_static)
/// reads the weights where they are.
///
/// ```
/// // Any file shows the alignment.
/// let bytes = pdc_runtime::include_artifact!(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"));
/// assert_eq!(bytes.as_ptr().addr() % 64, 0);
/// ```
#[macro_export]
macro_rules! include_artifact {
    ($path:expr $(,)?) => {{
        #[repr(C, align(64))]
        struct Aligned<Bytes: ?Sized>(Bytes);
        static ARTIFACT: &Aligned<[u8]> = &Aligned(*::core::include_bytes!($path));
        &ARTIFACT.0
    }};
}

/// Declares the module that `pdc_compiler::build::embed` wrote under this name, from `build.rs`:
/// `include_model!(mod digits);`. It holds the artifact, and these items:
///
/// | Item | What it is |
/// |---|---|
/// | `Inputs`, `Outputs` | a [typed](crate::typed) field for each input and output |
/// | `load()`, `load_with(options)` | the [`Model`](crate::Model) |
/// | `run(&model, inputs)` | [`Model::run`](crate::Model::run), from `Inputs` to `Outputs` |
/// | `run_in(&mut session, inputs)` | the same for [`Session::run`](crate::Session::run) |
#[macro_export]
macro_rules! include_model {
    ($(#[$attribute:meta])* $visibility:vis mod $name:ident) => {
        $(#[$attribute])*
        #[allow(dead_code, unused_mut, unused_variables)]
        $visibility mod $name {
            use $crate as runtime;

            ::core::include!(concat!(env!("OUT_DIR"), "/", stringify!($name), ".rs"));

            /// Loads the model from this executable. Do it once, and keep the result.
            pub fn load() -> Result<runtime::Model, runtime::Error> {
                load_with(runtime::LoadOptions::default())
            }

            /// Like [`load`], with other options than the defaults.
            pub fn load_with(
                options: runtime::LoadOptions,
            ) -> Result<runtime::Model, runtime::Error> {
                let artifact = $crate::include_artifact!(concat!(
                    env!("OUT_DIR"), "/", stringify!($name), ".pdc"
                ));
                // SAFETY: this crate's build script compiled it, and so it is part of the program.
                unsafe { options.load_static(artifact) }
            }
        }
    };
}
