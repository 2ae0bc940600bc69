import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.io.InitializeOnMaster;
import org.apache.flink.api.common.io.OutputFormat;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.api.connector.source.lib.NumberSequenceSource.NumberSequenceSplit;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/**
 * A job whose graph is given by its arguments, one for each stage: KIND[,OPTION[=VALUE]]...
 *
 * <p>Kinds: source; map (no state); list (operator state); count, pojo and kryo (keyed state; count prints count=1,
 * count=2, ...); output; and sql or batch, alone. Options: uid, name, parallelism, max, head (starts a chain), alone
 * (joins none), and record, a folder in which each part that runs leaves a file.
 */
public class Stages {
    public static class Pojo {
        public long total;
    }

    /** No POJO, so Flink stores it with Kryo. */
    static class Account {
        double balance;
    }

    static void record(String folder, String what) {
        try {
            if (folder != null) Files.writeString(Path.of(folder, what), "");
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static class Ones extends DataGeneratorSource<Long> {
        final String folder;

        Ones(String folder) {
            super(index -> 1L, Long.MAX_VALUE, RateLimiterStrategy.perSecond(5), Types.LONG);
            this.folder = folder;
        }

        @Override
        public SplitEnumerator<NumberSequenceSplit, java.util.Collection<NumberSequenceSplit>> createEnumerator(
                SplitEnumeratorContext<NumberSequenceSplit> context) {
            record(folder, "enumerator");
            return super.createEnumerator(context);
        }

        @Override
        public SourceReader<Long, NumberSequenceSplit> createReader(SourceReaderContext context) throws Exception {
            record(folder, "reader");
            return super.createReader(context);
        }
    }

    static class Output implements OutputFormat<Long>, InitializeOnMaster {
        final String folder;

        Output(String folder) {
            this.folder = folder;
        }

        public void initializeGlobal(int parallelism) {
            record(folder, "output-initialized");
        }

        public void open(InitializationContext context) {
            record(folder, "output-opened");
        }

        public void configure(Configuration configuration) {}

        public void writeRecord(Long one) {}

        public void close() {}
    }

    static class Listing implements MapFunction<Long, Long>, CheckpointedFunction {
        public void initializeState(FunctionInitializationContext context) throws Exception {
            var notes = new ListStateDescriptor<>("notes", Types.STRING);
            context.getOperatorStateStore().getListState(notes).add("a.stored.ValueSerializerSnapshot");
        }

        public void snapshotState(FunctionSnapshotContext context) {}

        public Long map(Long one) {
            return one;
        }
    }

    static class Keyed<T> extends RichMapFunction<Long, Long> {
        final String name;
        final Class<T> type;
        final MapFunction<T, T> next;
        transient ValueState<T> state;

        Keyed(String name, Class<T> type, MapFunction<T, T> next) {
            this.name = name;
            this.type = type;
            this.next = next;
        }

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>(name, type));
        }

        @Override
        public Long map(Long one) throws Exception {
            state.update(next.map(state.value()));
            if (type == Long.class) System.out.println("count=" + state.value());
            return one;
        }
    }

    static <T> SingleOutputStreamOperator<Long> keyed(DataStream<Long> input, Keyed<T> function) {
        return input.keyBy(one -> 0, Types.INT).map(function, Types.LONG);
    }

    static void sql(StreamExecutionEnvironment env) {
        var tables = StreamTableEnvironment.create(env);
        tables.executeSql("CREATE TABLE ones (k INT) WITH ('connector' = 'datagen', 'rows-per-second' = '5')");
        tables.executeSql("CREATE TABLE nowhere (k INT, n BIGINT) WITH ('connector' = 'blackhole')");
        tables.executeSql("INSERT INTO nowhere SELECT k % 3, COUNT(*) FROM ones GROUP BY k % 3");
    }

    public static void main(String[] args) throws Exception {
        var env = StreamExecutionEnvironment.getExecutionEnvironment();
        DataStream<Long> stream = null;
        for (String arg : args) {
            Map<String, String> options = new HashMap<>();
            for (String option : arg.split(",")) {
                String[] parts = option.split("=", 2);
                options.put(parts[0], parts[parts.length - 1]);
            }
            String kind = arg.split(",")[0];
            String folder = options.get("record");
            record(folder, "main");
            SingleOutputStreamOperator<Long> stage;
            switch (kind) {
                case "sql":
                    sql(env);
                    return;
                case "batch":
                    env.setRuntimeMode(org.apache.flink.api.common.RuntimeExecutionMode.BATCH);
                    continue;
                case "output":
                    stream.writeUsingOutputFormat(new Output(folder)).uid("output");
                    continue;
                case "source":
                    stage = env.fromSource(new Ones(folder), WatermarkStrategy.noWatermarks(), "ones");
                    break;
                case "map":
                    stage = stream.map(one -> one, Types.LONG);
                    break;
                case "list":
                    stage = stream.map(new Listing());
                    break;
                case "count":
                    stage = keyed(stream, new Keyed<>("count", Long.class, old -> old == null ? 1 : old + 1));
                    break;
                case "pojo":
                    stage = keyed(stream, new Keyed<>("totals", Pojo.class, old -> new Pojo()));
                    break;
                case "kryo":
                    stage = keyed(stream, new Keyed<>("account", Account.class, old -> new Account()));
                    break;
                default:
                    throw new IllegalArgumentException("no stage is called " + kind);
            }
            stage.name(options.getOrDefault("name", kind));
            if (options.containsKey("uid")) stage.uid(options.get("uid"));
            if (options.containsKey("parallelism")) stage.setParallelism(Integer.parseInt(options.get("parallelism")));
            if (options.containsKey("max")) stage.setMaxParallelism(Integer.parseInt(options.get("max")));
            if (options.containsKey("head")) stage.startNewChain();
            if (options.containsKey("alone")) stage.disableChaining();
            stream = stage;
        }
        env.execute("stages");
    }
}
