package pintle.mqadmin;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.time.Duration;
import java.time.Instant;
import java.util.regex.Pattern;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs the stock mqadmin in this process, which spares each command a JVM's start, and counts the checks. */
final class Tool {
    static final String NAME_SERVER = System.getProperty("interop.nameServer");
    static final boolean IS_PINTLE = System.getProperty("interop.broker").equals("pintle");
    private static final PrintStream REPORT = System.out;
    private static final Duration PATIENCE = Duration.ofSeconds(30);

    interface Check {
        void run() throws Exception;
    }

    private Tool() {
    }

    static String run(String command) {
        ByteArrayOutputStream output = new ByteArrayOutputStream();
        PrintStream captured = new PrintStream(output, true, UTF_8);
        System.setOut(captured);
        System.setErr(captured);
        MQAdminStartup.main0((command + " -n " + NAME_SERVER).split(" "), null);
        return output.toString(UTF_8);
    }

    /** It exits with success even when it fails, so only its output tells. */
    static void prints(String command, String... patterns) {
        check(command, () -> expect(command, false, patterns));
    }

    static void soonPrints(String command, String... patterns) {
        check(command, () -> soon(() -> expect(command, false, patterns)));
    }

    static void fails(String command, String pattern) {
        check(command, () -> expect(command, true, pattern));
    }

    private static void expect(String command, boolean fails, String... patterns) {
        String output = run(command);
        require(output.contains("\tat ") == fails, (fails ? "no failure in:\n" : "a failure in:\n") + output);
        for (String pattern : patterns) {
            require(Pattern.compile(pattern).matcher(output).find(), "no " + pattern + " in:\n" + output);
        }
    }

    static void check(String name, Check check) {
        try {
            check.run();
            REPORT.println("--- PASS " + name);
        } catch (Exception | AssertionError failure) {
            REPORT.println("--- FAIL " + name + ": " + failure);
        }
    }

    static void soon(Check check) throws Exception {
        Instant deadline = Instant.now().plus(PATIENCE);
        while (true) {
            try {
                check.run();
                return;
            } catch (Exception | AssertionError failure) {
                if (Instant.now().isAfter(deadline)) {
                    throw failure;
                }
                Thread.sleep(200);
            }
        }
    }

    static void require(boolean holds, Object otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }
}
