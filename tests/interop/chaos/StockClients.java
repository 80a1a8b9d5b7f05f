import java.util.List;

/**
 * The stock clients of scripts/chaos, with their default timeouts, retries and route refresh. Takes the name
 * servers and the gRPC endpoints. The producers stop at a line on standard input, and the consumers at its end.
 */
public final class StockClients {
    private StockClients() { }

    public static void main(String[] arguments) {
        // The clients' own threads would keep a broken run alive.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            if (thread.getName().equals("main") || thread instanceof Sender) {
                Runtime.getRuntime().halt(1);
            }
        });
        try {
            List<Sender> senders = List.of(RemotingClients.start(arguments[0]), GrpcClients.start(arguments[1]));
            senders.forEach(Sender::start);
            System.in.read();
            for (Sender sender : senders) {
                sender.finish();
            }
            Journal.stopped();
            System.in.readAllBytes();
        } catch (Exception e) {
            throw new IllegalStateException(e);
        }
        Runtime.getRuntime().halt(0);
    }
}
