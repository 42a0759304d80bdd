"""A mobile base on real ROS 2, with a `NavigateToPose` action. A wall stands across the x axis.

It answers each line of stdin with what it has really done, as JSON. Its argument is `plain` or `stamped`.
"""

import base64
import json
import math
import os
import sys
import threading
import time

import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped, Twist, TwistStamped
from nav2_msgs.action import NavigateToPose
from nav_msgs.msg import Odometry
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.task import Future
from sensor_msgs.msg import BatteryState, CompressedImage, LaserScan
from std_srvs.srv import Trigger

STEP = 0.05
VELOCITY_TIMEOUT = 0.5
NAVIGATION_SPEED = 0.8
WALL_X = 3.0
RAYS = 72
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="


class Base(Node):
    def __init__(self, twist: str):
        super().__init__("base")
        self.x = self.y = self.yaw = self.speed = self.turn_rate = self.commanded_at = 0.0
        self.next_step = Future()
        self.goals = self.running_goals = self.beeps = 0
        if twist == "stamped":
            self.create_subscription(TwistStamped, "cmd_vel", self.take_stamped, 1)
        else:
            self.create_subscription(Twist, "cmd_vel", lambda it: self.command(it.linear.x, it.angular.z), 1)
        self.odometry = self.create_publisher(Odometry, "odom", 10)
        self.localisation = self.create_publisher(PoseWithCovarianceStamped, "amcl_pose", 10)
        self.scan = self.create_publisher(LaserScan, "scan", qos_profile_sensor_data)
        self.battery = self.create_publisher(BatteryState, "battery_state", 10)
        self.camera = self.create_publisher(CompressedImage, "camera/image_raw/compressed", 10)
        self.create_service(Trigger, "beep", self.beep)
        self.create_timer(STEP, self.move)
        self.create_timer(4 * STEP, self.sense)
        self.action = ActionServer(
            self,
            NavigateToPose,
            "navigate_to_pose",
            self.navigate,
            callback_group=ReentrantCallbackGroup(),
            goal_callback=lambda goal: (
                GoalResponse.ACCEPT if goal.pose.pose.position.x < WALL_X else GoalResponse.REJECT
            ),
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def take_stamped(self, message):
        """As `diff_drive_controller` does, it takes a stamp of zero as now, and drops an old one."""
        stamp = message.header.stamp.sec + message.header.stamp.nanosec / 1e9
        if stamp == 0 or time.time() - stamp < VELOCITY_TIMEOUT:
            self.command(message.twist.linear.x, message.twist.angular.z)

    def command(self, speed: float, turn_rate: float):
        self.speed, self.turn_rate, self.commanded_at = speed, turn_rate, time.monotonic()

    def beep(self, _, response):
        self.beeps += 1
        response.success = True
        return response

    def placed(self, message, frame: str):
        message.header.stamp, message.header.frame_id = self.get_clock().now().to_msg(), frame
        pose = message.pose.pose
        pose.position.x, pose.position.y = self.x, self.y
        pose.orientation.z, pose.orientation.w = math.sin(self.yaw / 2), math.cos(self.yaw / 2)
        return message

    def move(self):
        if time.monotonic() - self.commanded_at > VELOCITY_TIMEOUT:
            self.speed = self.turn_rate = 0.0
        self.yaw += self.turn_rate * STEP
        self.x += self.speed * STEP * math.cos(self.yaw)
        self.y += self.speed * STEP * math.sin(self.yaw)
        odometry = self.placed(Odometry(), "odom")
        odometry.twist.twist.linear.x, odometry.twist.twist.angular.z = self.speed, self.turn_rate
        self.odometry.publish(odometry)
        step, self.next_step = self.next_step, Future()
        step.set_result(None)

    def sense(self):
        self.localisation.publish(self.placed(PoseWithCovarianceStamped(), "map"))
        scan = LaserScan(angle_min=-math.pi, angle_increment=math.tau / RAYS, range_min=0.05, range_max=8.0)
        toward_wall = (math.cos(self.yaw - math.pi + ray * math.tau / RAYS) for ray in range(RAYS))
        scan.ranges = [(WALL_X - self.x) / it if it > 0.1 else math.inf for it in toward_wall]
        scan.header.stamp = self.get_clock().now().to_msg()
        self.scan.publish(scan)
        self.battery.publish(BatteryState(percentage=0.8))
        self.camera.publish(CompressedImage(format="png", data=base64.b64decode(PNG)))

    async def navigate(self, goal):
        """As Nav2 does, it overwrites everyone else's velocities for as long as it runs."""
        self.goals += 1
        self.running_goals += 1
        to = goal.request.pose.pose.position
        while (left := math.hypot(to.x - self.x, to.y - self.y)) > 0.1 and not goal.is_cancel_requested:
            off = math.remainder(math.atan2(to.y - self.y, to.x - self.x) - self.yaw, math.tau)
            self.command(min(NAVIGATION_SPEED, 2 * left) if abs(off) < 0.3 else 0.0, 3 * off)
            goal.publish_feedback(NavigateToPose.Feedback(distance_remaining=left))
            await self.next_step
        self.command(0.0, 0.0)
        self.running_goals -= 1
        goal.canceled() if goal.is_cancel_requested else goal.succeed()
        return NavigateToPose.Result()


rclpy.init()
base = Base(sys.argv[1])
# On one thread, since rclpy's executor for several starves its timers.
threading.Thread(target=rclpy.spin, args=[base], daemon=True).start()
for _ in sys.stdin:
    truth = {name: getattr(base, name) for name in ("x", "y", "yaw", "goals", "running_goals", "beeps")}
    print(json.dumps(truth | {"moving": bool(base.speed or base.turn_rate)}), flush=True)
os._exit(0)
