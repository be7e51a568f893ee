// Keeps a CPU busy in functions whose names are mangled.
mod bank {
    pub struct Ledger<Row>(pub Vec<Row>);

    pub trait Book {
        fn post(&mut self, key: usize);
    }

    impl Book for Ledger<[u64; 2]> {
        #[inline(never)]
        fn post(&mut self, key: usize) {
            for row in self.0.iter_mut() {
                unsafe { std::ptr::write_volatile(&mut row[key % 2], key as u64) };
            }
        }
    }

    #[inline(never)]
    pub fn settle(book: &mut dyn Book) {
        for key in 0.. {
            book.post(key);
        }
    }
}

fn main() {
    let worker = std::thread::spawn(|| bank::settle(&mut bank::Ledger(vec![[0u64; 2]; 1000])));
    println!("ready");
    worker.join().unwrap();
}
