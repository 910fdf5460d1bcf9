//! NVIDIA's run-time compiler, which is opened when it is first needed.

mod library;
mod usage;

use std::cmp::Reverse;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fmt, iter, panic, ptr, thread};

use cudarc::nvrtc::result::NvrtcError;
use cudarc::nvrtc::sys::{nvrtcProgram, nvrtcResult};
use pdc_format::{ComputeCapability, CudaVersion, ImageKind};

use crate::Error;

use library::Library;
pub(crate) use usage::UsageTable;

/// Kernels use `mma` on bf16 and tf32, which came with this generation.
const OLDEST_GPU: ComputeCapability = ComputeCapability { major: 8, minor: 0 };
const OLDEST_NVRTC: CudaVersion = CudaVersion { major: 12, minor: 0 };
/// From this release, NVRTC starts the driver to use its cache, and a cached result has no log.
const FIRST_WITH_CACHE: CudaVersion = CudaVersion { major: 12, minor: 9 };
/// NVRTC recurses on the caller's stack.
const STACK_BYTES: usize = 64 << 20;

const HOW_TO_INSTALL: &str = "install CUDA 12 or 13, or `pip install nvidia-cuda-nvrtc-cu12`, and \
     put the folder that holds libnvrtc.so.12 or libnvrtc.so.13 in LD_LIBRARY_PATH";

/// The library, and what it can compile for.
pub(crate) struct Nvrtc {
    library: Library,
    pub version: CudaVersion,
    architectures: Vec<ComputeCapability>,
}

/// What to compile to. It prints as its architecture, as in `sm_80` or `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ImageForm {
    pub kind: ImageKind,
    pub architecture: ComputeCapability,
    /// Whether the code may have instructions that no later architecture has.
    pub is_exact: bool,
}

impl fmt::Display for ImageForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.architecture, if self.is_exact { "a" } else { "" })
    }
}

/// One translation unit to compile.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub source: &'a str,
    pub form: ImageForm,
}

/// What NVRTC makes of a job.
pub(crate) struct Build {
    pub form: ImageForm,
    /// Empty if only PTX was asked for.
    pub cubin: Vec<u8>,
    pub ptx: String,
    /// It has the assembler's account of each kernel.
    log: String,
}

fn refusal(cause: impl Into<String>) -> Error {
    Error::Target { target: "CUDA".into(), cause: cause.into() }
}

impl Nvrtc {
    pub fn open() -> Result<&'static Nvrtc, Error> {
        static OPENED: OnceLock<Result<Nvrtc, String>> = OnceLock::new();
        let opened = OPENED.get_or_init(Nvrtc::probe).as_ref();
        opened.map_err(|cause| refusal(format!("{cause}: {HOW_TO_INSTALL}")))
    }

    fn probe() -> Result<Nvrtc, String> {
        let library = Library::open()?;
        let failed = |NvrtcError(code)| format!("the NVRTC that was found fails with {code:?}");
        let mut major = 0;
        let mut minor = 0;
        let mut count = 0;
        // SAFETY: it writes one number through each pointer.
        unsafe { (library.nvrtcVersion)(&mut major, &mut minor) }.result().map_err(failed)?;
        let version = CudaVersion { major: major as u32, minor: minor as u32 };
        if version < OLDEST_NVRTC {
            return Err(format!("NVRTC {version} is too old"));
        }
        // SAFETY: it writes one number.
        unsafe { (library.nvrtcGetNumSupportedArchs)(&mut count) }.result().map_err(failed)?;
        let mut numbers: Vec<c_int> = vec![0; count as usize];
        // SAFETY: it writes as many numbers as it has just counted.
        unsafe { (library.nvrtcGetSupportedArchs)(numbers.as_mut_ptr()) }
            .result()
            .map_err(failed)?;
        let named = |n: c_int| ComputeCapability { major: n as u32 / 10, minor: n as u32 % 10 };
        let architectures = numbers.into_iter().map(named).filter(|it| *it >= OLDEST_GPU).collect();
        Ok(Nvrtc { library, version, architectures })
    }

    /// Does the jobs on all the cores. The results are in the same order.
    pub fn compile(&self, jobs: &[Job]) -> Result<Vec<Build>, Error> {
        // The slowest go first, so that the cores finish together.
        let mut waiting: Vec<_> = jobs.iter().enumerate().collect();
        waiting
            .sort_by_key(|(_, job)| (job.form.kind == ImageKind::Ptx, Reverse(job.source.len())));
        let waiting = Mutex::new(waiting.into_iter());
        let take = || waiting.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || Vec::from_iter(iter::from_fn(take).map(|(at, job)| (at, self.build(job))));

        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut results = Vec::new();
        thread::scope(|scope| {
            let start =
                |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
            let threads: Result<Vec<_>, _> = (0..cores.min(jobs.len())).map(start).collect();
            let threads = threads.map_err(|cause| refusal(format!("no thread starts: {cause}")))?;
            for thread in threads {
                results.extend(thread.join().unwrap_or_else(|it| panic::resume_unwind(it)));
            }
            Ok::<_, Error>(())
        })?;
        results.sort_by_key(|&(at, _)| at);
        results.into_iter().map(|(_, build)| build).collect()
    }

    /// Fails unless it can compile for an architecture.
    pub fn check(&self, architecture: ComputeCapability) -> Result<(), Error> {
        if self.architectures.contains(&architecture) {
            return Ok(());
        }
        let known: Vec<_> = self.architectures.iter().map(ToString::to_string).collect();
        let cause = match architecture < OLDEST_GPU {
            true => format!("pdc needs a GPU of {OLDEST_GPU} or later"),
            false => format!(
                "NVRTC {} does not know it: install a newer one, or choose among {}",
                self.version,
                known.join(", ")
            ),
        };
        Err(Error::Target { target: architecture.to_string(), cause })
    }

    fn build(&self, &Job { source, form }: &Job) -> Result<Build, Error> {
        let library = &self.library;
        let source = &CString::new(source)
            .map_err(|_| Error::Internal("the CUDA source holds a NUL".into()))?;
        // For a virtual architecture, NVRTC stops at the PTX.
        let target = match form.kind {
            ImageKind::Cubin => form.to_string(),
            ImageKind::Ptx => form.to_string().replace("sm_", "compute_"),
        };
        let target = CString::new(format!("--gpu-architecture={target}"));
        let target = target.expect("an architecture's name has no NUL");
        // The kernel IR says which products are fused with their sums.
        let mut options = vec![&*target, c"--std=c++17", c"--fmad=false", c"--ptxas-options=-v"];
        options.extend((self.version >= FIRST_WITH_CACHE).then_some(c"--no-cache"));
        let options = Vec::from_iter(options.into_iter().map(CStr::as_ptr));

        let failed = |NvrtcError(code)| refusal(format!("NVRTC fails with {code:?}"));
        let compilation = Compilation::new(library, source).map_err(failed)?;
        // SAFETY: the program is live, and only this thread has it. The options outlive the call.
        let outcome = unsafe {
            (library.nvrtcCompileProgram)(
                compilation.handle,
                options.len() as c_int,
                options.as_ptr(),
            )
        };
        let log = compilation.text(library.nvrtcGetProgramLogSize, library.nvrtcGetProgramLog);
        let log = log.map_err(failed)?;
        match outcome.result() {
            Ok(()) => {}
            Err(NvrtcError(nvrtcResult::NVRTC_ERROR_COMPILATION)) => {
                return Err(Error::Internal(format!("NVRTC refuses the generated code:\n{log}")));
            }
            Err(error) => return Err(refusal(format!("NVRTC fails with {:?}\n{log}", error.0))),
        }
        let cubin = match form.kind {
            ImageKind::Cubin => compilation.bytes(library.nvrtcGetCUBINSize, library.nvrtcGetCUBIN),
            ImageKind::Ptx => Ok(Vec::new()),
        };
        let cubin = cubin.map_err(failed)?;
        let ptx = compilation.text(library.nvrtcGetPTXSize, library.nvrtcGetPTX).map_err(failed)?;
        Ok(Build { form, cubin, ptx, log })
    }
}

struct Compilation<'a> {
    library: &'a Library,
    handle: nvrtcProgram,
}

/// A pair of functions that give the size of one of a program's products, and then its bytes.
type Measure = unsafe extern "C" fn(nvrtcProgram, *mut usize) -> nvrtcResult;
type Fetch = unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> nvrtcResult;

impl<'a> Compilation<'a> {
    fn new(library: &'a Library, source: &CStr) -> Result<Compilation<'a>, NvrtcError> {
        let mut handle = ptr::null_mut();
        let name = c"model.cu".as_ptr();
        let none = ptr::null();
        // SAFETY: it writes one handle, copies both strings, and is given no headers.
        unsafe { (library.nvrtcCreateProgram)(&mut handle, source.as_ptr(), name, 0, none, none) }
            .result()?;
        Ok(Compilation { library, handle })
    }

    fn bytes(&self, measure: Measure, fetch: Fetch) -> Result<Vec<u8>, NvrtcError> {
        let mut size = 0;
        // SAFETY: the program is live, and `measure` writes one number.
        unsafe { measure(self.handle, &mut size) }.result()?;
        let mut bytes = vec![0_u8; size];
        // SAFETY: `fetch` writes as many bytes as its partner has counted.
        unsafe { fetch(self.handle, bytes.as_mut_ptr().cast()) }.result()?;
        Ok(bytes)
    }

    fn text(&self, measure: Measure, fetch: Fetch) -> Result<String, NvrtcError> {
        Ok(String::from_utf8_lossy(&self.bytes(measure, fetch)?).trim_end_matches('\0').into())
    }
}

impl Drop for Compilation<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { (self.library.nvrtcDestroyProgram)(&mut self.handle) };
    }
}
