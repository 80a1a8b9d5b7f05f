package pintle.interop;

import static org.junit.jupiter.api.Assertions.assertTrue;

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
    private static final String READY = "ready";

    private Worker() { }

    /** Takes the arguments of {@link #spawn}. It ends with its parent, when its input does. */
    public static void main(String[] arguments) throws Exception {
        Member member = new Member(new DefaultMQPushConsumer(arguments[0]), arguments[1])
                .with(consumer -> consumer.setInstanceName(arguments[4]));
        start(member, Boolean.parseBoolean(arguments[2]), Path.of(arguments[3]), arguments[4]);
        System.out.println(READY);
        System.in.readAllBytes();
        Runtime.getRuntime().halt(0);
    }

    /** Starts a worker in a JVM of its own. Its name is also its client's instance name. */
    static Process spawn(String group, String topic, boolean orderly, Path journal, String name) throws IOException {
        List<String> command = new ArrayList<>(List.of(ProcessHandle.current().info().command().orElseThrow(),
                "-Xmx96m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"));
        for (String property : List.of("java.class.path", "user.home", "interop.nameServer")) {
            command.add("-D" + property + "=" + System.getProperty(property));
        }
        command.addAll(List.of(Worker.class.getName(), group, topic, "" + orderly, journal.toString(), name));
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        assertTrue(process.inputReader().lines().anyMatch(READY::equals), "the worker did not start");
        return process;
    }

    /** The numbers in the journal from the workers whose names start with {@code name}. */
    static List<Integer> consumed(Path journal, String name) throws IOException {
        String text = Files.readString(journal);
        return text.substring(0, text.lastIndexOf('\n') + 1).lines().filter(line -> line.startsWith(name))
                .map(line -> Integer.valueOf(line.split(" ")[1])).toList();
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
