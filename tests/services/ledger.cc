// Keeps a CPU busy in functions whose names are mangled.
#include <cstdio>
#include <map>
#include <thread>

namespace bank
{
template <typename Key> struct Ledger {
    std::map<Key, long> rows;

    __attribute__((noipa)) void post(Key key)
    {
        rows[key % 1000]++;
    }

    __attribute__((noipa)) void operator()()
    {
        for (Key key = 0;; key++)
            post(key);
    }
};
} // namespace bank

int main()
{
    std::thread worker{bank::Ledger<unsigned>{}};
    std::puts("ready");
    std::fflush(stdout);
    worker.join();
}
