//! NCCL's library. Names, types and values are those of `nccl.h`.
//!
//! cudarc's bindings never ask for `libnccl.so.2`, which is all that NCCL's runtime packages and its
//! wheels have.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::CUstream;
use pdc_format::DType;

use crate::cuda::CudaError;

const FILE_NAMES: [&str; 2] = ["libnccl.so.2", "libnccl.so"];

pub(super) type Comm = *mut c_void;

/// An `ncclResult_t`.
type ResultCode = c_int;
const SUCCESS: ResultCode = 0;

/// An `ncclRedOp_t`.
pub(super) const SUM: c_int = 0;

/// The `ncclDataType_t` of bytes.
pub(super) const BYTES: c_int = 1;

/// The `ncclDataType_t` of a type that can be summed.
pub(super) fn element_type(dtype: DType) -> c_int {
    match dtype {
        DType::I32 => 2,
        DType::F32 => 7,
        DType::F64 => 8,
        _ => 4,
    }
}

#[repr(C)]
pub(super) struct UniqueId(pub [u8; 128]);

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, reason = "errors give these names")]
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
            _open: libloading::Library,
        }

        fn open(file_name: &str) -> Option<Library> {
            // SAFETY: the library is made to be opened at any time, its functions have these types,
            // and it stays open beside them.
            unsafe {
                let open = libloading::Library::new(file_name).ok()?;
                Some(Library { $($name: *open.get(stringify!($name)).ok()?,)* _open: open })
            }
        }
    };
}

functions! {
    ncclGetErrorString(ResultCode) -> *const c_char;
    ncclGetUniqueId(*mut UniqueId) -> ResultCode;
    ncclCommInitRank(*mut Comm, c_int, UniqueId, c_int) -> ResultCode;
    ncclCommGetAsyncError(Comm, *mut ResultCode) -> ResultCode;
    ncclCommAbort(Comm) -> ResultCode;
    ncclAllReduce(*const c_void, *mut c_void, usize, c_int, c_int, Comm, CUstream) -> ResultCode;
    ncclBroadcast(*const c_void, *mut c_void, usize, c_int, c_int, Comm, CUstream) -> ResultCode;
    ncclSend(*const c_void, usize, c_int, c_int, Comm, CUstream) -> ResultCode;
    ncclRecv(*mut c_void, usize, c_int, c_int, Comm, CUstream) -> ResultCode;
    ncclGroupStart() -> ResultCode;
    ncclGroupEnd() -> ResultCode;
}

/// Calls a function of the library, and gives a `Result`.
macro_rules! call {
    ($library:ident.$name:ident($($argument:expr),* $(,)?)) => {
        $library.check(stringify!($name), ($library.$name)($($argument),*))
    };
}
pub(super) use call;

impl Library {
    pub fn get() -> Result<&'static Library, CudaError> {
        static LIBRARY: LazyLock<Option<Library>> =
            LazyLock::new(|| FILE_NAMES.into_iter().find_map(open));
        LIBRARY.as_ref().ok_or(CudaError::NoNccl)
    }

    pub fn check(&self, function: &'static str, code: ResultCode) -> Result<(), CudaError> {
        if code == SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any code.
        let description = unsafe { CStr::from_ptr((self.ncclGetErrorString)(code)) };
        Err(CudaError::Nccl { function, description: description.to_string_lossy().into() })
    }
}
