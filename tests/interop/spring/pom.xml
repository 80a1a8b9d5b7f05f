<?xml version="1.0" encoding="UTF-8"?>
<!-- Scenarios for rocketmq-spring-boot-starter. scripts/interop starts a broker and runs them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>3.5.16</version>
    <relativePath/>
  </parent>
  <groupId>pintle</groupId>
  <artifactId>interop-spring</artifactId>
  <version>0</version>

  <properties>
    <interop.nameServer>127.0.0.1:9876</interop.nameServer>
    <interop.broker>pintle</interop.broker>
    <interop.output>${project.build.directory}/run</interop.output>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>2.3.6</version>
      <scope>test</scope>
      <exclusions>
        <!-- Unused, and its version ranges would make Maven ask a snapshot repository at every build. -->
        <exclusion>
          <groupId>io.grpc</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-test</artifactId>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <directory>${project.basedir}/../../../target/interop/spring</directory>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <configuration>
          <compilerArgs>
            <arg>-Xlint:all</arg>
            <arg>-Werror</arg>
          </compilerArgs>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <configLocation>${project.basedir}/../java/checkstyle.xml</configLocation>
          <includeTestSourceDirectory>true</includeTestSourceDirectory>
        </configuration>
        <executions>
          <execution>
            <phase>validate</phase>
            <goals><goal>check</goal></goals>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <configuration>
          <!-- The client keeps its logs and offsets under user.home. -->
          <argLine>-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 "-Duser.home=${interop.output}"</argLine>
          <reportsDirectory>${interop.output}/reports</reportsDirectory>
          <systemPropertyVariables>
            <interop.broker>${interop.broker}</interop.broker>
            <rocketmq.name-server>${interop.nameServer}</rocketmq.name-server>
            <rocketmq.client.rebalance.waitInterval>3000</rocketmq.client.rebalance.waitInterval>
          </systemPropertyVariables>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
