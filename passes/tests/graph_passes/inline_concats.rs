//! Concats that only rearrange the rows of one tensor.

use crate::harness::{after, count, parse};

#[test]
fn rotations_lose_their_concats_and_other_joins_keep_them() {
    let start = r#"%x = input "x" : f32[n, 2, 20]; %z = input "z" : f32[n, 2, 20]
        %table = input "table" : f32[n, 1, 8]; %t = broadcast %table : f32[n, 2, 8]
        %a = slice %x : f32[n, 2, 8]; %b = slice %x, start=[0, 0, 8] : f32[n, 2, 8]"#;
    let cases = [
        ("%c = neg %b; %y = concat %c, %a, axis=2", 0),
        (
            "%at = mul %a, %t; %bt = mul %b, %t; %c = sub %at, %b; %d = add %bt, %a
            %rest = slice %x, start=[0, 0, 16] : f32[n, 2, 4]; %y = concat %c, %d, %rest, axis=2",
            0,
        ),
        (
            "%l = slice %x : f32[n, 2, 4]; %h = slice %x, start=[0, 0, 4] : f32[n, 2, 4]
            %m = neg %h; %s = concat %m, %l, axis=2; %st = mul %s, %t; %c = add %a, %st
            %rest = slice %x, start=[0, 0, 8] : f32[n, 2, 12]; %y = concat %c, %rest, axis=2",
            0,
        ),
        ("%c = slice %z : f32[n, 2, 8]; %y = concat %c, %a, axis=2", 1),
        ("%c = slice %x, start=[0, 0, 1] : f32[n, 2, 8]; %y = concat %c, %a, axis=2", 1),
        ("%c = exp %b; %y = concat %c, %a, axis=2", 1),
        ("%y = concat %b, %a, axis=1", 1),
    ];
    for (statements, expected) in cases {
        let result = after("dce inline-concats dce", &parse(&format!("{start}; {statements}")));
        assert_eq!(count(&result, "concat"), expected, "{statements}");
    }
}
