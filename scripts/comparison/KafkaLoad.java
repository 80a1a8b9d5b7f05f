import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.tools.ConsumerPerformance;
import org.apache.kafka.tools.ProducerPerformance;

/** Runs Kafka's own tools. Each line of input is: server, kind, topic, size, batch, messages. */
public final class KafkaLoad {
    private static final PrintStream REPORT = System.out;
    private static final int PARTITIONS = 16;
    /** Of a record, and of a batch. */
    private static final int[] OVERHEAD = {12, 61};

    private KafkaLoad() {
    }

    public static void main(String[] arguments) throws Exception {
        for (Scanner input = new Scanner(System.in); input.hasNext();) {
            run(input.next(), input.next(), input.next(), input.nextInt(), input.nextInt(), input.nextInt());
        }
    }

    private static void run(String server, String kind, String topic, int size, int batch, int messages)
            throws Exception {
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed));
        double rate;
        if (kind.equals("consume")) {
            ConsumerPerformance.main(words("--bootstrap-server %s --topic %s --num-records %d --hide-header",
                    server, topic, messages));
            // The last column leaves out the time that the group took to form.
            rate = figure(printed, "([\\d.]+)\\s*$");
        } else {
            create(server, topic, kind.equals("flush"));
            ProducerPerformance.main(words("--bootstrap-server %s --topic %s --num-records %d --record-size %d "
                    + "--throughput -1 --command-property acks=all enable.idempotence=false "
                    + "linger.ms=%d batch.size=%d",
                    server, topic, messages, size, batch > 1 ? 5 : 0, batch * (size + OVERHEAD[0]) + OVERHEAD[1]));
            rate = figure(printed, "(?m)^" + messages + " records sent, ([\\d.]+) records/sec.*99");
        }
        long millis = Math.round(1000 * messages / rate);
        REPORT.printf("{\"started_at_ms\": %d, \"millis\": %d, \"messages\": %d}%n",
                System.currentTimeMillis() - millis, millis, messages);
    }

    private static void create(String server, String topic, boolean flushes) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", server))) {
            if (!admin.listTopics().names().get().contains(topic)) {
                Map<String, String> settings = flushes ? Map.of("flush.messages", "1") : Map.of();
                admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 1).configs(settings))).all().get();
                // Its partitions have no leader yet, and a producer would back off.
                Thread.sleep(1000);
            }
        }
    }

    private static String[] words(String format, Object... values) {
        return format.formatted(values).split(" ");
    }

    private static double figure(ByteArrayOutputStream printed, String pattern) {
        Matcher found = Pattern.compile(pattern).matcher(printed.toString());
        if (!found.find()) {
            throw new IllegalStateException("the tool did not finish: " + printed);
        }
        return Double.parseDouble(found.group(1));
    }
}
