package pintle.interop;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;

/** A scenario for something that Apache's proxy lacks, or does too slowly to wait for. */
@Retention(RetentionPolicy.RUNTIME)
@Tag("not-apache")
@interface PintleOnly { }
