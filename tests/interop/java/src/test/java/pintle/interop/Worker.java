package pintle.interop;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;

/** A consumer that appends what it gets to a file. All members share the file, so it shows the order among them. */
final class Worker {
    private Worker() { }

    /** Takes the group, the topic, whether to be orderly, and the file. Ends with its parent, when its input does. */
    public static void main(String[] arguments) throws Exception {
        start(new Member(new DefaultMQPushConsumer(arguments[0]), arguments[1]), Boolean.parseBoolean(arguments[2]),
                Path.of(arguments[3]), "doomed");
        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }

    static Process spawn(String group, String topic, boolean orderly, Path journal) throws IOException {
        List<String> command = new ArrayList<>(List.of(ProcessHandle.current().info().command().orElseThrow(),
                "-Xmx96m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"));
        for (String property : List.of("java.class.path", "user.home", "interop.nameServer")) {
            command.add("-D" + property + "=" + System.getProperty(property));
        }
        command.addAll(List.of(Worker.class.getName(), group, topic, Boolean.toString(orderly), journal.toString()));
        return new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(ProcessBuilder.Redirect.DISCARD)
                .start();
    }

    static Member start(Member member, boolean orderly, Path journal, String name) throws Exception {
        return (orderly ? member.orderly() : member).handling(delivery -> {
            // Work takes time, so that a kill finds messages fetched but not done.
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(10));
            try {
                Files.writeString(journal, name + " " + delivery.body() + "\n", StandardOpenOption.APPEND);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
            return true;
        }).start();
    }
}
