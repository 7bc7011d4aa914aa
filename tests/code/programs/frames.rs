//! Frames as rustc builds them: probes, panics, drops and jump tables.
#![no_std]

extern "Rust" {
    fn work(a: u64) -> u64;
    fn touch(bytes: *mut u8);
}

pub struct Guard(u64);
impl Drop for Guard {
    fn drop(&mut self) { unsafe { work(self.0) }; }
}

#[repr(align(128))]
pub struct Aligned([u8; 300]);

pub fn indexes(a: &[u64], i: usize) -> u64 { a[i] / a[i + 1] }
pub unsafe fn drops(a: u64) -> u64 { let _first = Guard(a); let _second = Guard(work(a)); work(a + 1) }
pub unsafe fn probes(i: usize) -> u8 { let mut a = [0; 100_000]; touch(a.as_mut_ptr()); a[i] }
pub unsafe fn realigns() -> u8 { let mut a = Aligned([0; 300]); touch(a.0.as_mut_ptr()); a.0[7] }
pub fn sorts(a: &mut [u16]) { a.sort_unstable() }

pub unsafe fn matches(k: u8, a: u64) -> u64 {
    match k { 0 => work(a), 1 => work(a) + a, 2 => a * 3, 3 => panic!("three"), 4 => work(work(a)), 5 => 9, _ => 0 }
}
