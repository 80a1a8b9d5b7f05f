package pintle.migration;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;

/** Runs commands as an operator would, and waits for their effects. */
final class Operator {
    static final String NAME_SERVER = System.getProperty("migration.nameServer");
    static String lastOutput = "";
    private static final Duration PATIENCE = Duration.ofSeconds(45);
    private static final Instant START = Instant.now();

    record Outcome(boolean succeeded, String output) {
        boolean has(String pattern) {
            return output.lines().anyMatch(line -> line.matches(".*" + pattern + ".*"));
        }
    }

    private Operator() {
    }

    static Process startPintle(String arguments) throws IOException {
        return start(System.getProperty("migration.pintle"), arguments);
    }

    static Outcome tryPintle(String arguments) throws Exception {
        return finish(startPintle(arguments));
    }

    static void pintle(String arguments, boolean succeeds, String... patterns) throws Exception {
        expect("pintle " + arguments, tryPintle(arguments), succeeds, patterns);
    }

    /** It exits with success even when it fails, so only its output tells. */
    static void mqadmin(String arguments, String pattern) throws Exception {
        Process process = start(System.getProperty("migration.apache"), "mqadmin " + arguments);
        expect("mqadmin " + arguments, finish(process), true, pattern);
    }

    static void require(boolean holds, String claim) {
        if (!holds) {
            throw new AssertionError("it is not so that " + claim);
        }
    }

    static void await(String claim, Callable<Boolean> holds) throws Exception {
        Instant deadline = Instant.now().plus(PATIENCE);
        while (!holds.call()) {
            require(Instant.now().isBefore(deadline), claim);
            Thread.sleep(200);
        }
        log(claim);
    }

    static void log(String text) {
        System.out.printf("%3d s  %s%n", Duration.between(START, Instant.now()).toSeconds(), text);
    }

    private static Process start(String program, String arguments) throws IOException {
        List<String> command = new ArrayList<>(List.of(program));
        command.addAll(List.of((arguments + " -n " + NAME_SERVER).split(" ")));
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        process.getOutputStream().close();
        return process;
    }

    private static Outcome finish(Process process) throws Exception {
        lastOutput = new String(process.getInputStream().readAllBytes(), UTF_8);
        return new Outcome(process.waitFor() == 0, lastOutput);
    }

    private static void expect(String command, Outcome outcome, boolean succeeds, String... patterns) {
        log("$ " + command);
        System.out.print(outcome.output().indent(9));
        require(outcome.succeeded() == succeeds, succeeds ? "it succeeded" : "it failed");
        for (String pattern : patterns) {
            require(outcome.has(pattern), "it printed " + pattern);
        }
    }
}
