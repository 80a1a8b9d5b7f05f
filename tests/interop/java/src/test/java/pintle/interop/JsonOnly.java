package pintle.interop;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;

/** A scenario that is too slow to run once per header encoding, or whose codes do not fit binary headers. */
@Retention(RetentionPolicy.RUNTIME)
@Tag("not-binary")
@interface JsonOnly { }
