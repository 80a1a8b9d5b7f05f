<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
  "https://checkstyle.org/dtds/configuration_1_3.dtd">
<module name="Checker">
  <module name="FileTabCharacter"/>
  <module name="NewlineAtEndOfFile"/>
  <module name="LineLength"><property name="max" value="120"/></module>
  <module name="RegexpSingleline">
    <property name="format" value="\s$"/>
    <property name="message" value="Trailing white space."/>
  </module>
  <module name="TreeWalker">
    <module name="AvoidStarImport"/>
    <module name="UnusedImports"/>
    <module name="UnusedLocalVariable"/>
    <module name="EmptyCatchBlock"/>
    <module name="NeedBraces"/>
    <module name="OneStatementPerLine"/>
    <module name="StringLiteralEquality"/>
    <module name="ModifierOrder"/>
    <module name="ConstantName"/>
    <module name="MethodName"/>
    <module name="WhitespaceAfter"/>
    <module name="Indentation"/>
    <module name="MethodLength"><property name="max" value="60"/></module>
  </module>
</module>
