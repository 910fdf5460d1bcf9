//! Kernels over `i64`, with one task for each element.

use std::ptr::with_exposed_provenance_mut;

use pdc_format::abi::{PANEL, TileCall, TileFn};

/// One task's view of its launch. The tests' plans keep every index below in range.
struct Task {
    index: usize,
    arguments: *const i64,
    imports: *const TileFn,
    scratch: *mut u8,
}

impl Task {
    fn argument(&self, index: usize) -> i64 {
        // SAFETY: see the type.
        unsafe { *self.arguments.add(index) }
    }

    fn buffer(&self, index: usize) -> *mut i64 {
        with_exposed_provenance_mut(self.argument(index) as usize)
    }

    fn read(&self, buffer: usize, element: usize) -> i64 {
        // SAFETY: see the type.
        unsafe { *self.buffer(buffer).add(element) }
    }

    /// Writes an element of the first buffer.
    fn write(&self, element: usize, value: i64) {
        // SAFETY: see the type.
        unsafe { self.buffer(0).add(element).write(value) }
    }
}

/// Each body gives its task's element of the first buffer, or returns the details of fault 0.
macro_rules! kernels {
    ($($(#[$doc:meta])* fn $name:ident($task:ident) $body:block)*) => {$(
        $(#[$doc])*
        pub unsafe extern "C" fn $name(
            arguments: *const i64,
            imports: *const TileFn,
            scratch: *mut u8,
            begin: i64,
            end: i64,
            details: *mut [i64; 2],
        ) -> u32 {
            fn element($task: &Task) -> Result<i64, [i64; 2]> $body

            for index in begin as usize..end as usize {
                let task = Task { index, arguments, imports, scratch };
                match element(&task) {
                    Ok(value) => task.write(index, value),
                    Err(found) => {
                        // SAFETY: the runtime passes room for the details.
                        unsafe { details.write(found) };
                        return 1;
                    }
                }
            }
            0
        }
    )*};
}

kernels! {
    /// `(to; dims...)`
    fn store_dims(task) {
        Ok(task.argument(1 + task.index))
    }

    /// `(to, from)`
    fn copy(task) {
        Ok(task.read(1, task.index))
    }

    /// `(to, left, right)`
    fn add(task) {
        Ok(task.read(1, task.index) + task.read(2, task.index))
    }

    /// `(list; at)`, with one task: stores `at * at` at `at`.
    fn store_square(task) {
        let at = task.argument(1);
        task.write(at as usize, at * at);
        Ok(task.read(0, 0))
    }

    /// `(to, table, indices; size)`
    fn gather(task) {
        let index = task.read(2, task.index);
        let size = task.argument(3);
        if (0..size).contains(&index) { Ok(task.read(1, index as usize)) } else { Err([index, size]) }
    }

    /// `(to, other)`: how far either buffer is from a cache line's start.
    fn misalignment(task) {
        Ok((task.argument(0) | task.argument(1)) % 64)
    }

    /// `(to, other)`
    fn address(task) {
        Ok(task.argument(1))
    }

    /// `(to)`: whether one of the pool's workers ran the task.
    fn on_worker(_task) {
        let thread = std::thread::current();
        Ok(thread.name().is_some_and(|name| name.starts_with("pdc-worker")).into())
    }

    /// `(to, from)`: sums 32 copies of an element, by way of 256 bytes of scratch.
    fn through_scratch(task) {
        assert_eq!(task.scratch.addr() % 64, 0);
        // SAFETY: the scratch is aligned, long enough, and this thread's own.
        let copies = unsafe {
            task.scratch.cast::<[i64; 32]>().write([task.read(1, task.index); 32]);
            task.scratch.cast::<[i64; 32]>().read_volatile()
        };
        Ok(copies.iter().sum())
    }

    /// `(to, from)`: three times an element, by way of the second import, a product of `f32`.
    fn triple_by_tile(task) {
        let a = task.read(1, task.index) as f32;
        let b = [3.0_f32; PANEL];
        let mut c = [0.0_f32; PANEL];
        let call = TileCall {
            a: (&raw const a).cast(),
            offsets: &0,
            b: b.as_ptr().cast(),
            c: c.as_mut_ptr().cast(),
            c_stride: PANEL as i64,
            rows: 1,
            columns: PANEL as i64,
            taps: 1,
            depth: 1,
            upcoming: Default::default(),
        };
        // SAFETY: the call describes the arrays above.
        unsafe { (*task.imports.add(1))(&call) };
        Ok(c[0] as i64)
    }
}
