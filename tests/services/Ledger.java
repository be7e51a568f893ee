/** Keeps a CPU busy in one method, below another, and says so once both have been compiled. */
public class Ledger {
    static void post(long[] rows) {
        for (int key = 0; key < 2000; key++)
            rows[key % 1000] += key;
    }

    static void settle(long[] rows) {
        for (int round = 0; round < 10; round++)
            post(rows);
    }

    public static void main(String[] arguments) {
        long[] rows = new long[1000];
        for (long round = 0;; round++) {
            settle(rows);
            if (round == 8000)
                System.out.println("ready");
        }
    }
}
