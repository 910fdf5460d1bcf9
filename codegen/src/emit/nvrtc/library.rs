//! NVRTC's library. Names and types are those of `nvrtc.h`.
//!
//! On Windows, cudarc's bindings ask for the file of only one major release.

use std::ffi::{c_char, c_int};

use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};

/// Release 11 is opened only to say that it is too old.
const FILE_NAMES: &[&str] = if cfg!(windows) {
    &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"]
} else {
    &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"]
};

type Text = *const c_char;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case, reason = "these are the names that are looked up")]
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> nvrtcResult,)*
            _open: libloading::Library,
        }

        fn bind(open: libloading::Library) -> Result<Library, &'static str> {
            // SAFETY: the functions have these types, and the library stays open beside them.
            unsafe {
                Ok(Library {
                    $($name: *open.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                    _open: open,
                })
            }
        }
    };
}

functions! {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(*mut nvrtcProgram, Text, Text, c_int, *const Text, *const Text);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const Text);
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
}

impl Library {
    /// The first that the loader finds, or what is wrong.
    pub fn open() -> Result<Library, String> {
        // SAFETY: loading runs the library's initialisers, which NVIDIA's allow at any time.
        let open =
            FILE_NAMES.iter().find_map(|&name| unsafe { libloading::Library::new(name) }.ok());
        let open = open.ok_or("NVRTC, NVIDIA's compiler library, was not found")?;
        bind(open).map_err(|name| format!("the NVRTC that was found has no {name}"))
    }
}
