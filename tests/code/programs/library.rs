//! Instantiates much of Rust's library: collections, sorting, formatting, threads and channels.
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::io::{BufRead, Result};
use std::sync::{mpsc, Arc, Mutex};

#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub enum Value { Whole(i64), Real(f64), Text(String), List(Vec<Value>), Map(BTreeMap<String, Value>) }

pub fn collects(input: &mut dyn BufRead) -> Result<String> {
    let (mut values, mut heap) = (HashMap::<String, VecDeque<Value>>::new(), BinaryHeap::new());
    for line in input.lines() {
        for word in line?.split_whitespace() {
            heap.push(word.to_lowercase());
            let number = word.parse().map(Value::Whole).or_else(|_| word.parse().map(Value::Real));
            values.entry(word.into()).or_default().push_front(number.unwrap_or(Value::Text(word.replace("a", "b"))));
        }
    }
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap());
    Ok(format!("{:?}{:?}", sorted.clone(), heap.into_sorted_vec()))
}

pub fn spawns(numbers: Vec<u64>) -> u64 {
    let ((sender, receiver), seen) = (mpsc::channel(), Arc::new(Mutex::new(BTreeSet::new())));
    for number in numbers {
        let (sender, seen) = (sender.clone(), seen.clone());
        let work = move || sender.send(number + seen.lock().unwrap().insert(number) as u64).unwrap();
        std::thread::spawn(work).join().unwrap();
    }
    drop(sender);
    receiver.iter().max().unwrap()
}
