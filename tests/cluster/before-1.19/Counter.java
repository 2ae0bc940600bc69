import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.source.SourceFunction;

/** The counter for releases of Flink that have no rate-limited source. */
public class Counter implements SourceFunction<Long> {
    private volatile boolean runs = true;

    @Override
    public void run(SourceContext<Long> context) throws InterruptedException {
        while (runs) {
            synchronized (context.getCheckpointLock()) {
                context.collect(1L);
            }
            Thread.sleep(200);
        }
    }

    @Override
    public void cancel() {
        runs = false;
    }

    public static void main(String[] args) throws Exception {
        var env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.addSource(new Counter()).uid("ones")
                .keyBy(one -> 0, Types.INT)
                .reduce(Long::sum).uid("sum")
                .map(sum -> "count=" + sum, Types.STRING).uid("format")
                .print().uid("print");
        env.execute("counter");
    }
}
