import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The lines that scripts/turmoil/stock.py reads. */
final class Journal {
    private Journal() { }

    static void sent(String producer, String id, long began, String failure, List<Object> place) {
        print(place, "sent", producer, id, began, System.currentTimeMillis(), failure);
    }

    static void got(String consumer, String body, List<Object> place) {
        print(place, "got", consumer, body, System.currentTimeMillis());
    }

    static void stopped() {
        print(List.of(), "stopped");
    }

    private static void print(List<Object> place, Object... fields) {
        System.out.println(Stream.concat(Stream.of(fields), place.stream())
                .map(field -> field.toString().replaceAll("\\s", " ")).collect(Collectors.joining("\t")));
    }
}
